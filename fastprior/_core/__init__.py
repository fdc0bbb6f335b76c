"""What both back ends share."""
