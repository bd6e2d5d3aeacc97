"""A hospital around the HL7 feed: messages, a site file, and Medplum as chart, sender and receiver."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.charts import *
from tests.hooks import KEY

MEDPLUM = Path(__file__).with_name("medplum")
HAS_MEDPLUM = (MEDPLUM / "node_modules/@medplum/hl7").exists()
MRN = "http://hospital.example/mrn"


def pem_of(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@cache
def private_key():
    return pem_of(ec.generate_private_key(ec.SECP384R1()))


def line(name, **fields):
    """`line("PID", f3="7")` is `PID|||7`."""
    numbered = {int(key[1:]): value for key, value in fields.items()}
    return "|".join([name, *(numbered.get(n, "") for n in range(1 + (name == "MSH"), max(numbered) + 1))])


def message(kind="ADT^A16", control="c1", mrn="p", visit="v1", msh=(), pid=(), pv1=(), more=()):
    header = {"f2": "^~\\&", "f3": "EHR", "f4": "WARD", "f5": "HC", "f6": "CARDIO", "f7": "20270102100000"}
    header |= {"f9": kind, "f10": control, "f11": "P", "f12": "2.5.1"} | dict(msh)
    lines = [
        line("MSH", **header),
        line("PID", **{"f3": f"123-45-6789^^^USSSA^SS~{mrn}^^^HOSP^MR", "f5": "Doe^Jo"} | dict(pid)),
        line("PV1", **{"f2": "I", "f19": visit} | dict(pv1)),
    ]
    return "\r".join([*lines, *more])


def fields(text, name):
    """Of each segment with that name, by HL7's numbers."""
    split = [written.split("|") for written in text.split("\r") if written.startswith(name)]
    return [defaultdict(str, enumerate(values, name == "MSH")) for values in split]


def observed(oru):
    """The first value under each code."""
    return {obx[3].split("^")[0]: obx[5] for obx in reversed(fields(oru, "OBX"))}


def chart_of(name, resources=None, mrn=None):
    """A chart under its own ids, whose patient has the record number `mrn` or `name`."""
    text = json.dumps(resources or heart_failure_chart())
    text = re.sub(r'"id": "r', f'"id": "{name}-r', text).replace("Patient/p", f"Patient/{name}")
    patient, *rest = json.loads(text)
    return [patient | {"id": name, "identifier": [{"system": MRN, "value": mrn or name}]}, *rest]


def site_file(folder, base, send_to, hl7="", more="", token_url=None):
    (folder / "key.pem").write_text(private_key())
    (folder / "site.toml").write_text(f"""{more}
[lookup]
fhir_server = "{base}/fhir"
token_url = "{token_url or f"{base}/token"}"
client_id = "heartcard"
key_file = "key.pem"
key_id = "k1"
authorities = {{ HOSP = "{MRN}" }}
[hl7]
port = 0
send_to = "{send_to}"
{hl7}
""")
    return folder / "site.toml"


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def read_frame(connection):
    data = b""
    while not data.endswith(b"\x1c\r") and (byte := connection.recv(1)):
        data += byte
    return data[1:-2].decode()


def exchange(port, text):
    with socket.create_connection(("127.0.0.1", port), 20) as connection:
        connection.sendall(b"\x0b" + (text if isinstance(text, bytes) else text.encode()) + b"\x1c\r")
        return read_frame(connection)


@contextmanager
def medplum(resources):
    """`hospital(command, ...)` runs a command of engine.js."""
    command = ["node", "--experimental-websocket", MEDPLUM / "engine.js"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        def hospital(command, **given):
            print(json.dumps({"command": command, **given}), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        try:
            where = hospital("load", key=private_key(), resources=resources)
            hospital.base, hospital.send_to = where["base"], f"mllp://127.0.0.1:{where['receiverPort']}"
            yield hospital
        finally:
            node.terminate()


@contextmanager
def serving(site, *arguments, log=None):
    """The process of `heartcard serve`, with its MLLP port as `port`."""
    command = [sys.executable, "-m", "heartcard", "serve", "--port", "0", "--config", site, *arguments]
    environment = os.environ | {"HEARTCARD_API_KEY": KEY}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as process:
        try:
            process.port = next(int(printed.split()[-1]) for printed in process.stdout if "MLLP" in printed)
            yield process
        finally:
            process.terminate()


def ordeal(folder, count, kills, patients=10, workers=1, log=None):
    """Send `count` triggers through `kills` crashes and a receiver that first loses its replies and is then down.

    Gives each trigger's acknowledgement codes, and its results as they arrived, by its control id. Even patients are
    MAGGIC's worked example; odd ones have no heart failure.
    """
    healthy = {"diagnosis": None, "lvef": None}
    charts = [chart_of(f"m{n}", heart_failure_chart(**healthy if n % 2 else {})) for n in range(patients)]
    pending = [message(f"ADT^A{(16, 3)[n % 3 == 0]:02}", f"t{n}", f"m{n % patients}", f"v{n}") for n in range(count)]
    codes, results = defaultdict(list), defaultdict(list)
    with medplum([resource for chart in charts for resource in chart]) as hospital:
        site = site_file(folder, hospital.base, hospital.send_to, "timeout_seconds = 2")

        def send(port, messages, **kill):
            replies = [fields(reply, "MSA")[0] for reply in hospital("send", port=port, messages=messages, **kill)]
            for reply in replies:
                codes[reply[2]].append(reply[1])
            return len(replies)

        def arrived():
            for oru in hospital("received"):
                results[fields(oru, "OBR")[0][20]].append(oru)
            return len(results)

        share, sent = count // (kills + 1), 0
        for crash in range(kills):
            with serving(site, log=log) as server:
                hospital("receive", reply=None)
                before = arrived()
                sent += send(server.port, pending[sent : sent + share // 2])
                until(lambda before=before: arrived() > before, 30 + count / 10)
                hospital("receive", reply="AA" if crash % 2 else "down")
                sent += send(server.port, pending[sent:], kill={"pid": server.pid, "at": share // 2})
                assert server.wait(30) == -9
        hospital("receive", reply="down")
        with serving(site, "--workers", str(workers), log=log) as server:
            # An engine that is unsure sends the last few again.
            send(server.port, pending[max(0, sent - 5) :])
            hospital("receive", reply="AA")
            until(lambda: arrived() >= count and _nothing_open(), 30 + count / 2)
            arrived()
    return codes, results


def _nothing_open():
    from heartcard.hl7v2.outbox import counts
    from heartcard.record.database import configured_url, open_database

    engine = open_database(configured_url())
    try:
        with engine.connect() as connection:
            return not any(counts(connection).values())
    finally:
        engine.dispose()


def check_ordeal(count, codes, results):
    assert codes.keys() == results.keys() == {f"t{n}" for n in range(count)}
    assert {code for answers in codes.values() for code in answers} == {"AA"}
    assert all(len(set(copies)) == 1 for copies in results.values()), "a repeat differs from the first"
    assert len({fields(copies[0], "MSH")[0][10] for copies in results.values()}) == count
    for n in range(count):
        values = observed(results[f"t{n}"][0])
        assert values.get("heart-failure.maggic.death_365") == (None if n % 2 else "^24.8"), values
