"""SIGKILL during uploads, appends and syncs: first of one of two workers, and then of the whole service.

KILL_ROUNDS sets the number of such rounds, and KILL_SEED the seed of the delays.
"""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.services import models
from tests.support.in_process import (
    InProcessServer,
    make_client_without_keepalive,
    make_sequential_csv,
    make_two_worker_server,
    wait_for_workers,
    wait_until,
)
from tests.support.server import BASELINE_OPTIONS, assert_success

ROUND_COUNT = int(os.environ.get("KILL_ROUNDS", "2"))
SEED = int(os.environ.get("KILL_SEED", "0"))
UPLOAD_PREFIX = make_sequential_csv(20_000, columns=8)
SYNC_ROW_COUNT = 2000
PAGE_SIZE = 10_000


def make_upload(number):
    return f"{UPLOAD_PREFIX}-{number}.25{',0' * 7},a\n"


def make_sync_file(number):
    """Each file differs from the previous one in every row's value, and in one key."""
    return "sku,x,label\n" + "".join(f"K{number + index},{number}.5,a\n" for index in range(SYNC_ROW_COUNT))


def export_csv(client, name):
    return client.get(f"/models/{name}/rows", headers={"Accept": "text/csv"}).text


class WriteLoadGenerator:
    """Each append is two rows that share a number. Each upload is a table that ends in its own number."""

    def __init__(self):
        self.numbers = itertools.count(1)
        self.ids_by_append = {}
        self.interrupted_appends = set()
        self.last_upload_by_name = {}
        self.interrupted_uploads_by_name = {}
        self.last_sent_sync = 0
        self.last_acknowledged_sync = 0

    def append(self, client, number=None):
        number = number or next(self.numbers)
        rows = [{"x": -number, "label": label} for label in "ab"]
        try:
            response = client.post("/models/log/rows", json={"rows": rows}, headers={"Idempotency-Key": str(number)})
            self.ids_by_append[number] = assert_success(response)["ids"]
        except httpx.TransportError:
            self.interrupted_appends.add(number)

    def upload(self, client):
        number = next(self.numbers)
        name = "replaced" if number % 2 else f"new{number}"
        try:
            assert_success(
                client.post_file("/models", make_upload(number), name=name, replace=True, **BASELINE_OPTIONS)
            )
            self.last_upload_by_name[name] = number
            self.interrupted_uploads_by_name[name] = set()
        except httpx.TransportError:
            self.interrupted_uploads_by_name.setdefault(name, set()).add(number)

    def sync(self, client):
        self.last_sent_sync += 1
        try:
            assert_success(
                client.post_file("/models/synced/rows/file", make_sync_file(self.last_sent_sync), mode="sync")
            )
            self.last_acknowledged_sync = self.last_sent_sync
        except httpx.TransportError:
            time.sleep(0.05)

    def write_until_killed(self, server, generator):
        def send_repeatedly(send):
            with make_client_without_keepalive(server) as client:
                while not stopping.is_set():
                    send(client)

        def wait_for_writes():
            target_count = len(self.ids_by_append) + 4
            target_sync = self.last_acknowledged_sync + 1
            wait_until(
                lambda: (
                    (len(self.ids_by_append) >= target_count and self.last_acknowledged_sync >= target_sync)
                    or any(sender.done() for sender in senders)
                ),
                timeout_seconds=120,
            )
            time.sleep(generator.uniform(0, 0.4))

        worker_pid = generator.choice(wait_for_workers(server))
        stopping = threading.Event()
        with ThreadPoolExecutor(6) as executor:
            senders = [executor.submit(send_repeatedly, send) for send in [self.append] * 4 + [self.upload, self.sync]]
            try:
                wait_for_writes()
                os.kill(worker_pid, signal.SIGKILL)
                wait_for_writes()
            finally:
                stopping.set()
                server.kill()
        for sender in senders:
            sender.result()

    def verify_appends(self, client):
        """Half of the interrupted appends are retried, as a client would. The others may or may not be stored."""
        for number in sorted(self.interrupted_appends - set(self.ids_by_append)):
            if number % 2:
                self.append(client, number)
        stored_ids = {}
        for offset in range(2, assert_success(client.get("/models/log"))["rows"], PAGE_SIZE):
            page = assert_success(client.get("/models/log/rows", params={"offset": offset, "limit": PAGE_SIZE}))
            for row in page["rows"]:
                stored_ids.setdefault(-row["values"]["x"], []).append(row["id"])
        assert {number: stored_ids.get(number) for number in self.ids_by_append} == self.ids_by_append
        assert set(stored_ids) <= set(self.ids_by_append) | self.interrupted_appends
        assert {len(ids) for ids in stored_ids.values()} == {2}

    def verify_uploads(self, client):
        names = {model["name"] for model in assert_success(client.get("/models"))["models"]} - {"log", "synced"}
        assert set(self.last_upload_by_name) <= names <= set(self.interrupted_uploads_by_name)
        for name in names:
            possible_numbers = {self.last_upload_by_name.get(name), *self.interrupted_uploads_by_name[name]} - {None}
            is_complete = export_csv(client, name) in map(make_upload, possible_numbers)
            assert is_complete, name
            assert client.delete(f"/models/{name}").status_code == 204
        self.last_upload_by_name = {}
        self.interrupted_uploads_by_name = {}

    def verify_syncs(self, client):
        possible_numbers = range(self.last_acknowledged_sync, self.last_sent_sync + 1)
        is_complete = export_csv(client, "synced") in map(make_sync_file, possible_numbers)
        assert is_complete


@pytest.mark.slow
@pytest.mark.timeout(300 * ROUND_COUNT)
@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_sigkill_loses_and_duplicates_no_write(tmp_path, request, database):
    url = request.getfixturevalue("postgres").create_database() if database == "postgres" else None
    load = WriteLoadGenerator()
    generator = random.Random(SEED)
    with InProcessServer(tmp_path, database_url=url) as server:
        server.client.create_model(make_sequential_csv(2), name="log")
        server.client.create_model(make_sync_file(0), name="synced", key="sku", numbers="x")
    for _ in range(ROUND_COUNT):
        with make_two_worker_server(tmp_path, KNN_DATABASE_URL=url or "") as server:
            load.write_until_killed(server, generator)
        with InProcessServer(tmp_path, database_url=url) as server:
            assert server.registry.store.check() == []
            assert {corruption for _, corruption in models.verify_models(server.registry)} == {None}
            load.verify_appends(server.client)
            load.verify_uploads(server.client)
            load.verify_syncs(server.client)
    assert load.interrupted_appends
