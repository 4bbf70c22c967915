import json
import os

K = json.loads(os.environ.get("K", "{}"))
