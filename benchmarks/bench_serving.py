"""The server: REST scores, concurrent CDS Hooks calls and the coordinator's pages."""

import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import closing
from datetime import date, timedelta
from functools import cache
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from benchmarks.harness import Workload, benchmark
from pancrisk.programme.accounts import add_user
from pancrisk.serve.app import create_app
lazy from tests.programme.builders import create_filled_programme
lazy from tests.serve.coordinator_support import sign_in, submit_form
lazy from tests.serve.support import create_client
lazy from tests.serve.test_cds_hooks import build_anaemia_results, build_bundle, build_request

PATH = "/api/models/boursi-prediabetes/score"
PATIENT = {
    "age": 70,
    "bmi": 26,
    "ppi": True,
    "total_cholesterol": 5,
    "ldl": 3,
    "alp": 90,
    "alt": 30,
}


def _run(listener, empty):
    app = FastAPI() if empty else create_app()
    if empty:

        @app.post(PATH)
        async def nothing():
            return {}

    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _clients(empty, clients, requests):
    """Start a server in its own process, and give a function that sends it requests."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = multiprocessing.get_context("spawn").Process(target=_run, args=(listener, empty))
    server.daemon = True
    server.start()
    body = json.dumps(PATIENT).encode()

    def client(count):
        connection, answered = HTTPConnection(*listener.getsockname()), 0
        for _ in range(count):
            connection.request("POST", PATH, body, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            answer.read()
            answered += answer.status == 200
        connection.close()
        return answered

    def send():
        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(client, [requests // clients] * clients))

    weakref.finalize(send, server.terminate)
    client(1)  # waits until it is up
    return send


for name, clients in (("rest", 1), ("rest-50", 50)):

    @benchmark(
        name, f"1,000 scores from {clients} at once; within 2× of an empty route", target=0.5
    )
    def rest(scale, clients=clients):
        run_pancrisk, empty = (
            _clients(empty, clients, int(1000 * scale)) for empty in (False, True)
        )
        return Workload(run_pancrisk, {"empty FastAPI route": empty})


CDS_CALL_COUNT = 20


def build_eligible_request(today):
    """Return a request for a newly anaemic patient with 153 results and 40 diagnoses."""
    days = [today - timedelta(70 * index) for index in range(1, 51)]
    results = build_anaemia_results(str(today)) + [
        result | {"issued": f"{day + timedelta(1)}T09:00:00Z"}
        for day in days
        for result in build_anaemia_results(str(day), haemoglobin=14)
    ]
    diagnoses = [
        {
            "resourceType": "Condition",
            "code": {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10", "code": f"J{code}"}]},
            "onsetDateTime": str(day),
        }
        for code, day in enumerate(days[:40], 10)
    ]
    return build_request(Observation=build_bundle(*results), Condition=build_bundle(*diagnoses))


class CdsLoad:
    """`pancrisk serve` with its default workers, and concurrent calls for an eligible patient."""

    def __init__(self):
        code = "from pancrisk.cli.app import main; main()"
        command = [sys.executable, "-c", code, "serve", "--port", "0"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        weakref.finalize(self, server.terminate)
        self.port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
        self.request = build_eligible_request(date.today())
        self.executor, self.pending = ThreadPoolExecutor(CDS_CALL_COUNT), []
        wait(self.start_calls())  # starts the workers

    def post_json(self, path, body):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

    def start_calls(self):
        """Start calls until `CDS_CALL_COUNT` are in progress, and return their futures."""
        self.pending = [future for future in self.pending if not future.done()]
        self.pending += [
            self.executor.submit(self.post_json, "/cds-services/idiom-approx", self.request)
            for _ in range(CDS_CALL_COUNT - len(self.pending))
        ]
        return self.pending


@benchmark("cds", "19 of 20 concurrent CDS Hooks calls for an eligible patient, within 500 ms")
def time_cds_calls(scale):
    load, required_count = CdsLoad(), CDS_CALL_COUNT * 95 // 100

    def count_cards():
        finished = islice(as_completed(load.start_calls()), required_count)
        return sum(len(future.result()["cards"]) for future in finished)

    return Workload(
        count_cards,
        {"the specification's limit": lambda: time.sleep(0.5) or required_count},
        reset=lambda: wait(load.pending),
    )


@benchmark("rest-beside-cds", "20 scores during 20 CDS calls; within 10× of idle", target=0.1)
def time_rest_beside_cds(scale):
    load = CdsLoad()

    def score_patients(is_loaded):
        if is_loaded:
            load.start_calls()
        return [load.post_json(PATH, PATIENT)["risk"] for _ in range(20)]

    return Workload(
        lambda: score_patients(True),
        {"idle server": lambda: score_patients(False)},
        reset=lambda: wait(load.pending),
    )


@cache
def create_page_client(person_count):
    """Return a signed-in client of a programme in which each person is on one of four lists."""
    directory = tempfile.TemporaryDirectory()
    path = Path(directory.name) / "programme.db"
    programme = create_filled_programme(path, person_count, person_count // 4, 4)
    client = create_client("endpac", programme=path)
    weakref.finalize(client, directory.cleanup)
    sign_in(client, "user", add_user(programme, "user"))
    return client


PAGE_REQUESTS = {
    "list": lambda client: client.get("/programme/list"),
    "search": lambda client: submit_form(client, "/programme/list", text="P0001", date="all"),
    "person": lambda client: client.get("/programme/person?key=1"),
    "board": lambda client: client.get("/programme/board"),
}
for name, send_request in PAGE_REQUESTS.items():

    @benchmark(f"page-{name}", f"the coordinator's {name} page, with 100,000 people listed")
    def time_page(scale, send_request=send_request):
        client = create_page_client(int(100_000 * scale))
        return Workload(lambda: send_request(client).raise_for_status().status_code, {})
