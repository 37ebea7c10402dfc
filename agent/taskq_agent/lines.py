"""What both ends know of a line, the socket between two of the agent's processes."""

# Under the size of a socket's default buffer, which bounds one message.
MESSAGE_BYTES = 192 << 10
