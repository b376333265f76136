"""Spans at a loopback OTLP receiver, metrics under promtool, and a certificate from openssl."""

import os
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from servers import Server, certificate, eventually, message

TRACE, CLIENT_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{CLIENT_SPAN}-01"
AGENT = ["--push-allow", "127.0.0.1", "--", "sh", "-c", 'printf %s "$TRACEPARENT"']


class Receiver:
    """Takes spans over HTTP and gRPC, and webhooks."""

    def __init__(self, tls_folder=None):
        self.spans, self.services, self.webhooks = [], set(), []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.path == "/v1/traces":
                    receiver.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body), None)
                else:
                    receiver.webhooks.append(body)
                self.send_response(200)
                self.end_headers()

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.grpc = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self.grpc)
        if tls_folder:
            chain, key = tls_folder / "cert.pem", tls_folder / "key.pem"
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(chain, key)
            self.http.socket = context.wrap_socket(self.http.socket, server_side=True)
            credentials = grpc.ssl_server_credentials([(key.read_bytes(), chain.read_bytes())])
            scheme, port = "https", self.grpc.add_secure_port("127.0.0.1:0", credentials)
        else:
            scheme, port = "http", self.grpc.add_insecure_port("127.0.0.1:0")
        self.urls = {
            "http/protobuf": f"{scheme}://127.0.0.1:{self.http.server_port}",
            "grpc": f"{scheme}://127.0.0.1:{port}",
        }
        threading.Thread(target=self.http.serve_forever, daemon=True).start()
        self.grpc.start()

    def Export(self, request, _context):
        for batch in request.resource_spans:
            self.services.add(attributes(batch.resource)["service.name"])
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.http.shutdown()
    receiver.grpc.stop(0)


def send(server, receiver):
    """Gives the task, once its webhook has heard of its end."""
    webhook = {"url": receiver.urls["http/protobuf"] + "/hook"}
    request = {"message": message("hi"), "configuration": {"taskPushNotificationConfig": webhook}}
    headers = {"traceparent": TRACEPARENT, "tracestate": "a=1"}
    url = f"http://{server.address}/message:send"
    task = httpx.post(url, json=request, headers=headers, timeout=60, trust_env=False).json()["task"]
    eventually("the webhook hears", lambda: any(b"COMPLETED" in body for body in receiver.webhooks))
    return task


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_arrive_under_the_clients_trace(tmp_path, receiver, protocol):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.urls[protocol],
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    with Server(tmp_path, *AGENT, env=env) as server:
        task = send(server, receiver)
        names = {"SendMessage", "turn", "webhook"}
        eventually("the spans arrive", lambda: {span.name for span in receiver.spans} == names)
    assert {(span.trace_id.hex(), span.trace_state) for span in receiver.spans} == {(TRACE, "a=1")}
    assert receiver.services == {"a2ad"}
    spans = {span.name: span for span in receiver.spans}
    assert spans["SendMessage"].parent_span_id.hex() == CLIENT_SPAN
    for child in (spans["turn"], spans["webhook"]):
        assert child.parent_span_id == spans["SendMessage"].span_id
        assert attributes(child)["a2a.task.id"] == task["id"]
    assert task["artifacts"][0]["parts"][0]["text"] == f"00-{TRACE}-{spans['turn'].span_id.hex()}-01"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_go_over_tls_to_a_named_authority(tmp_path, protocol):
    certificate(tmp_path)
    receiver = Receiver(tmp_path)
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.urls[protocol],
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_CERTIFICATE": str(tmp_path / "cert.pem"),
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    with Server(tmp_path, env=env) as server:
        httpx.post(f"http://{server.address}/message:send", json={"message": message("hi")}, trust_env=False)
        eventually("the spans arrive", lambda: len(receiver.spans) == 2)
    spans = {span.name: attributes(span) for span in receiver.spans}
    assert spans["SendMessage"]["rpc.method"] == "lf.a2a.v1.A2AService/SendMessage"
    assert spans["turn"]["gen_ai.agent.name"] == "demo"
    receiver.http.shutdown()
    receiver.grpc.stop(0)


def test_spans_have_the_stable_rpc_attributes(tmp_path, receiver):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.urls["http/protobuf"], "OTEL_BSP_SCHEDULE_DELAY": "100"}
    with Server(tmp_path, "--", "false", env=env) as server:
        with httpx.Client(base_url=f"http://{server.address}", trust_env=False) as client:
            client.post("/message:send", json={"message": message("hi")})
            client.get("/tasks/none")
            client.post(
                "/", json={"jsonrpc": "2.0", "id": 1, "method": "CancelTask", "params": {"id": "none"}}
            )
        eventually("the spans arrive", lambda: len(receiver.spans) == 4)
    assert all(len(span.attributes) == len(attributes(span)) for span in receiver.spans)
    found = {
        span.name: {
            key: value for key, value in attributes(span).items() if key.startswith(("rpc.", "error."))
        }
        for span in receiver.spans
    }

    def call(system, method, code):
        return {
            "rpc.system.name": system,
            "rpc.method": f"lf.a2a.v1.A2AService/{method}",
            "rpc.status_code": code,
        }

    not_found = {"error.type": "TASK_NOT_FOUND"}
    assert found == {
        "SendMessage": call("rest", "SendMessage", "OK"),
        "GetTask": call("rest", "GetTask", "NOT_FOUND") | not_found,
        "CancelTask": call("jsonrpc", "CancelTask", "-32001") | not_found,
        "turn": {"error.type": "exit"},
    }


def test_the_last_spans_are_sent_at_the_exit(tmp_path, receiver):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.urls["http/protobuf"], "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    with Server(tmp_path, *AGENT, env=env) as server:
        send(server, receiver)
    eventually("the spans arrive", lambda: receiver.spans)


@pytest.mark.parametrize("switch", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_nothing_is_sent_when_spans_are_off(tmp_path, receiver, switch):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.urls["http/protobuf"]} | switch
    with Server(tmp_path, *AGENT, env=env) as server:
        assert send(server, receiver)["artifacts"][0]["parts"][0]["text"] == TRACEPARENT
    assert receiver.spans == []


def test_promtool_accepts_the_metrics(tmp_path, receiver):
    with Server(tmp_path, *AGENT) as server:
        send(server, receiver)
        url = f"http://{server.address}/metrics"
        text = httpx.get(url, trust_env=False).text
        accept = {"accept": "application/openmetrics-text"}
        assert httpx.get(url, headers=accept, trust_env=False).text.endswith("# EOF\n")
    for series in ["a2ad_build_info{version=", 'reason="agent",agent="sh"} 1', "a2ad_webhook_posts_total{"]:
        assert series in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_a_version_1_certificate_is_refused_by_name(tmp_path):
    certificate(tmp_path)
    # Signing a bare request gives v1 up to OpenSSL 3.1, and later ones need to be told.
    script = """openssl req -x509v1 -key key.pem -subj /CN=old -out v1.pem ||
        openssl req -new -key key.pem -subj /CN=old | openssl x509 -req -signkey key.pem -out v1.pem"""
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    command = [os.environ["BIN"], "check", "--tls-cert", "v1.pem", "--tls-key", "key.pem"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "X.509 v1" in done.stderr
