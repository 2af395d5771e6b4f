"""Flows made from a curl command or an OpenAPI description. Nothing here prints, prompts or sends."""

from rowcall.importers.curl import from_curl
from rowcall.importers.openapi import Operation, from_openapi, openapi_operations
from rowcall.importers.references import keep_secrets, with_references

__all__ = ["Operation", "from_curl", "from_openapi", "keep_secrets", "openapi_operations", "with_references"]
