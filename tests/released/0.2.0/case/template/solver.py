import os, sys
from math import *

number = int(os.path.basename(os.getcwd()))
with open(os.path.join(sys.argv[1], "calls"), "a") as calls:
    print(number, file=calls)
if number == 5:
    sys.exit("diverged")
errors = [x * exp(-x) - ({{f}}) for x in (0.5, 0.8, 1.0, 1.5, 2.0)]
print("cost =", sum(e * e for e in errors))
print("bias =", sum(errors[:2]), sum(errors[2:]))
