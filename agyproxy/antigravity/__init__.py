"""Finding, installing and launching Google's programs."""
