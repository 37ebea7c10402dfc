"""`--snapshot`: running a job in a copy of the git work tree as it is at submission."""
