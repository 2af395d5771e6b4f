"""The local web page. It edits flow files and shows what the engine does with them."""
