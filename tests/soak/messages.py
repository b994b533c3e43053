"""What the soak's prompts and replies look like. Each carries a marker of its own."""

import re

MARKER = re.compile(r"#\d+#")


def reply_chunks(marker):
    """The end of every reply for which the model has done its work."""
    return [f"Reply {marker}", " with **bold**, `co", "de` and é", f" ends {marker}."]
