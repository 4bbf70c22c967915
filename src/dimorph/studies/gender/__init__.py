"""Does gender help gene expression programming, and why? After Kasten, Fahr and Klein."""
