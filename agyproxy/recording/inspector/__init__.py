"""The page of a recording.

`trace` follows each message through the chain, `conversation` gathers the messages into what the
user saw, and `page` writes both into one file with the scripts in `assets`, which only draw.
"""
