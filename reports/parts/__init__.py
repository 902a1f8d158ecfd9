"""The content that all reports share: one document of text, tables and figures."""
