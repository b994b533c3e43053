"""The plugin's entry in OpenClaw's settings, and its manifest."""

import json
from typing import Any

import attrs

from agyproxy.editors.catalog import EDITORS, Editor
from agyproxy.editors.document import Document
from agyproxy.editors.entries import ID, Entry, Format

MANIFEST = "openclaw.plugin.json"
(_ACPX,) = (each for each in EDITORS if each.name == "openclaw" and isinstance(each, Editor))
_ENTRY = ("plugins", "entries", ID)
#: Unless it is empty, this list names the only plugins that may load.
_ALLOWED = ("plugins", "allow")


class _PluginFormat(Format):
    """Turns the plugin on. An entry for OpenClaw's acpx plugin is kept up to date, but not made."""

    def register(self, text: str, entry: Entry) -> str:
        if _ACPX.format.registered(text) is not None:
            text = _ACPX.format.register(text, entry)
        document = Document(text, json5=True).set([*_ENTRY, "enabled"], True)
        return (document.add_to_list(_ALLOWED, ID) if document.get(_ALLOWED) else document).text

    def unregister(self, text: str) -> str:
        document = Document(_ACPX.format.unregister(text), json5=True).delete(_ENTRY)
        if document.get(_ALLOWED) != [ID]:
            document = document.remove_from_list(_ALLOWED, ID)
        return document.text


OPENCLAW = attrs.evolve(_ACPX, format=_PluginFormat(_ENTRY[:-1], json5=True))


def with_models(manifest: str, listed: list[dict[str, Any]]) -> str:
    """OpenClaw lists models from the manifest, without loading the plugin."""
    models: list[dict[str, Any]] = [{"id": "default", "name": "Antigravity's default"}]
    for row in listed:
        model = {"id": row["id"], "name": row["name"], "reasoning": bool(row["thinking_levels"])}
        size = {"contextWindow": row["context_size"]} if row["context_size"] else {}
        models.append(model | size | {"input": ["text", "image"]})
    catalog = {"modelCatalog": {"providers": {ID: {"models": models}}}}
    return json.dumps(json.loads(manifest) | catalog, indent=2) + "\n"
