"""One module a suite. Each defines `suite`, and any pytest fixtures that its checks take."""
