"""The REST routes, which score one patient or a batch."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from fastapi.routing import APIRoute

from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.input_conversion import get_unit_conversions
from pancrisk.model.input_limits import format_range
from pancrisk.model.schema import Input
from pancrisk.scoring.formatting import describe_model
from pancrisk.scoring.input_matching import is_required
from pancrisk.scoring.patient import Score
from pancrisk.serve.middleware import parse_json_object, read_body
from pancrisk.study.score import score_patients
from pancrisk.utils import limits

_EXPLAIN_PARAMETER = {
    "name": "explain",
    "in": "query",
    "description": "Also return each input's contribution.",
    "schema": {"type": "boolean", "default": False},
}
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    413: {"description": "The request is too large."},
    422: {"description": "Bad input; `detail` gives the cause."},
}


class DirectRoute(APIRoute):
    """A route that passes the request directly to its endpoint, skipping dependency resolution."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def add_routes(app: FastAPI, name: str, model: Model) -> None:
    """Add the routes for `model`.

    They parse the body themselves, because FastAPI's validation errors would echo patient values.
    """

    async def score(request: Request) -> JSONResponse:
        body, explain = await read_body(request), _parse_explain(request)
        (result,) = score_patients(model, [parse_json_object(body)], explain=explain)
        if result.bad_input is not None:
            return JSONResponse({"detail": result.reason, "input": result.bad_input}, 422)
        return JSONResponse(result.as_json())

    async def batch(request: Request) -> JSONResponse:
        return await run_in_threadpool(
            _score_batch, model, await read_body(request), _parse_explain(request)
        )

    patient_schema = {
        "type": "object",
        "properties": {
            model_input.name: _build_input_schema(model_input) for model_input in model.inputs
        },
        "required": [
            model_input.name for model_input in model.inputs if is_required(model, model_input)
        ],
    }
    patients_schema = {
        "type": "array",
        "items": patient_schema,
        "maxItems": limits.MAX_BATCH_PATIENTS,
    }
    results_schema = {"type": "array", "items": {"$ref": "#/components/schemas/Score"}}
    path = f"/api/models/{name}"
    app.router.add_api_route(
        f"{path}/score",
        score,
        methods=["POST"],
        route_class_override=DirectRoute,
        tags=[name],
        summary="Score one patient",
        description="A patient outside the model's population gets `reason` and no result.",
        responses={200: {"model": Score}, **_ERROR_RESPONSES},
        openapi_extra={
            "parameters": [_EXPLAIN_PARAMETER],
            "requestBody": build_json_body_spec(patient_schema),
        },
    )
    app.post(
        f"{path}/batch",
        tags=[name],
        summary="Score many patients",
        description="Results are in order. A patient who cannot be scored gets `reason`.",
        responses={
            200: {
                "content": build_json_body_spec(_build_object_schema(results=results_schema))[
                    "content"
                ]
            },
            **_ERROR_RESPONSES,
        },
        openapi_extra={
            "parameters": [_EXPLAIN_PARAMETER],
            "requestBody": build_json_body_spec(_build_object_schema(patients=patients_schema)),
        },
    )(batch)
    app.get(path, tags=[name], summary="Describe the model", name="describe")(
        lambda: describe_model(model)
    )


def build_json_body_spec(schema: dict[str, Any]) -> dict[str, Any]:
    return {"required": True, "content": {"application/json": {"schema": schema}}}


def _build_object_schema(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _parse_explain(request: Request) -> bool:
    query = request.scope["query_string"].lower()
    if query not in (b"", b"explain=false", b"explain=true"):
        raise InputError("The only query is explain=true. Send a patient's values in the body.")
    return query == b"explain=true"


def _score_batch(model: Model, body: bytes, explain: bool) -> JSONResponse:
    patients = parse_json_object(body).get("patients")
    if not isinstance(patients, list) or not all(isinstance(patient, dict) for patient in patients):
        raise InputError('Send {"patients": [...]}, with one object for each patient.')
    if len(patients) > limits.MAX_BATCH_PATIENTS:
        raise HTTPException(413, f"A batch is limited to {limits.MAX_BATCH_PATIENTS:,} patients.")
    results = score_patients(model, patients, explain=explain)
    return JSONResponse({"results": [result.as_json() for result in results]})


def _build_input_schema(model_input: Input) -> dict[str, Any]:
    sentences = [model_input.title, model_input.help]
    schema: dict[str, Any] = {"type": ["boolean", "null"]}
    if model_input.kind == "category":
        schema = {"enum": [*model_input.levels, None]}
    elif model_input.kind == "number":
        schema = {"type": ["number", "string", "null"]}
        limits_text = format_range(model_input, model_input.low, model_input.high)
        sentences.append(f"A number {limits_text or model_input.unit or ''}")
        if other_units := list(get_unit_conversions(model_input))[1:]:
            sentences.append(f"Or text that ends in its unit: {', '.join(other_units)}")
    return schema | {"description": " ".join(f"{text.strip('. ')}." for text in sentences if text)}
