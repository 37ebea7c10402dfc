"""The site's `prolog` and `epilog`, which run before and after each attempt on this node."""
