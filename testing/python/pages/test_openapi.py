"""Validates the OpenAPI document, and the response of each route that reads JSON."""

import unittest

import jsonschema_rs
import openapi_spec_validator

from .cluster import call_api, run_stagger, wait_until
from .views import find_items_launch


class OpenApiDocumentTest(unittest.TestCase):
    def test_validates_openapi_document_and_api_responses(self):
        document = call_api("/openapi.json")
        openapi_spec_validator.validate(document)
        run_stagger("backfill", "fleet0.job0", "--from=2026-01-01", "--to=2026-01-01")
        wait_until("the backfill has a run", lambda: call_api("/runs?job=fleet0.job0"))
        values = {
            "job": "scale.hourly",
            "pool": "scale",
            "launch": find_items_launch(),
            "start": "2027-01-01T00:00:00Z",
        }
        values["number"] = call_api("/backfills?job=fleet0.job0")[0]["backfill"]
        validated_count = 0
        for path, methods in document["paths"].items():
            content = methods.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
            # Only an open run has unresolved outcomes.
            if "application/json" in content and not path.endswith("/unresolved"):
                with self.subTest(path):
                    schema = content["application/json"]["schema"] | {"components": document["components"]}
                    has_limit = any(parameter["name"] == "limit" for parameter in methods["get"].get("parameters", []))
                    response = call_api(path.format(**values) + ("?limit=20" if has_limit else ""))
                    jsonschema_rs.Draft202012Validator(schema).validate(response)
                    validated_count += 1
        self.assertGreater(validated_count, 45)
