"""Every sort of loss through every interface, beside the nearest built-in objective."""
