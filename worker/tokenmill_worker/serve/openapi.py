"""The OpenAPI document, made from the endpoints' annotations and docstrings."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from starlette.responses import Response

from tokenmill import __version__
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.replies import JSON, Failure

Json = dict[str, Any]


def describe(groups: Mapping[str, Sequence[Endpoint]], *, public: Collection[str]) -> Json:
    endpoints = [(group, endpoint) for group, members in groups.items() for endpoint in members]
    used = (endpoint.types.get(role) for _, endpoint in endpoints for role in ("body", "return"))
    kinds = [kind for kind in dict.fromkeys([Failure, *used]) if kind not in (None, Response)]
    listed, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, listed, strict=True))
    paths: dict[str, Json] = {}
    for group, endpoint in endpoints:
        operation = _operation(endpoint, schemas) | {"tags": [group]}
        if endpoint.path in public:
            operation["security"] = []
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokenmill", "version": __version__},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, schemas: Mapping[Any, Json]) -> Json:
    summary, _, description = (inspect.getdoc(endpoint.function) or "").partition("\n\n")
    success: Json = {"description": "Success"}
    if schema := schemas.get(endpoint.types["return"]):
        success["content"] = {JSON: {"schema": schema}}
    failure = {"description": "An error", "content": {JSON: {"schema": schemas[Failure]}}}
    operation: Json = {
        "summary": summary,
        "description": description.replace("\n", " "),
        "responses": {str(endpoint.status): success, "default": failure},
    }
    if body := endpoint.types.get("body"):
        content = {JSON: {"schema": schemas[body], "example": endpoint.example}}
        operation["requestBody"] = {"required": True, "content": content}
    if query := endpoint.types.get("query"):
        fields = msgspec.json.schema(query)["$defs"][query.__name__]
        operation["parameters"] = [
            {
                "name": name,
                "in": "path" if f"{{{name}}}" in endpoint.path else "query",
                "required": name in fields["required"],
                "schema": schema,
            }
            for name, schema in fields["properties"].items()
        ]
    return operation
