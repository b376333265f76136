import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PROXY_LOGIN, SEEN

MESSAGE = 'model="m", max_tokens=1, messages=[]'
CLIENTS = {
    "curl": 'curl -sS -H "x-api-key: $KEY" https://$HOST/',
    "curl with no proxy": 'curl -sS --noproxy "*" -H "x-api-key: $KEY" https://$HOST/',
    "git": 'git -c http.extraHeader="x-api-key: $KEY" ls-remote https://$HOST/thing.git',
    "pip": "pip --isolated --disable-pip-version-check --retries 0 index versions thing -i https://me:$KEY@$HOST/simple",
    "npm": "npm view thing version --no-update-notifier --fetch-retries 0"
    " --registry https://$HOST/npm/ --//$HOST/npm/:_authToken=$KEY",
    "go": "GOENV=off GOPATH=$PWD/go GOSUMDB=off GOPROXY=https://me:$KEY@$HOST go list -m -versions example.com/thing",
    "openai": f"""OPENAI_API_KEY=$KEY OPENAI_BASE_URL=https://$HOST/v1 python -c 'import openai
print(openai.OpenAI(max_retries=0).chat.completions.create({MESSAGE}).id)'""",
    "anthropic": f"""ANTHROPIC_API_KEY=$KEY ANTHROPIC_BASE_URL=https://$HOST python -c 'import anthropic
print(anthropic.Anthropic(max_retries=0).messages.create({MESSAGE}).id)'""",
    # It ignores the proxy's variables.
    "aiohttp": """python -c 'import aiohttp, asyncio, os
async def get():
    async with aiohttp.request("GET", "https://" + os.environ["HOST"], headers={"x-api-key": os.environ["KEY"]}) as answer:
        print(await answer.text())
asyncio.run(get())'""",
}
WAYS = ["", "--proxytunnel", "--noproxy '*'"]


def reached(run, hosts, how):
    script = f'for host in {hosts}; do curl -gsf -o /dev/null {how} "http://$host/" && echo "$host"; done'
    return run(f"set -f; {script}").split()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_the_host_of_its_secret_and_no_other(serve, client):
    run = serve("--allow-net none --secret KEY=allowed.test")
    assert "1.2.3" in run(f"export HOST=allowed.test\n{CLIENTS[client]}")
    assert "1.2.3" not in run(f"export HOST=other.test\n{CLIENTS[client]}")
    assert ("allowed.test", True) in SEEN.requests
    assert {host for host, _ in SEEN.requests} == set(SEEN.lookups) == {"allowed.test"}
    assert "may not reach other.test" in run.log()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_an_allowed_host_through_a_tunnel(serve, authority, client):
    variables = dict.fromkeys(["npm_config_cafile", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"], authority)
    run = serve("--allow-net allowed.test", **variables)
    assert "1.2.3" in run(f"export HOST=allowed.test\n{CLIENTS[client]}")


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("none", ""),
        ("public", "allowed.test 11.0.0.1"),
        ("*.test:80", "allowed.test private.test listed.test"),
        ("private.test:443,fd00::/8,10.9.0.1", "10.9.0.1 [fd00::1]"),
    ],
)
def test_the_rules(serve, rules, expected, how):
    hosts = "allowed.test private.test listed.test 11.0.0.1 10.9.0.1 [fd00::1] [::1] localhost"
    assert reached(serve(f"--allow-net {rules}"), hosts, how) == expected.split()


def test_a_key_does_not_cross_a_network_in_the_clear(serve):
    run = serve("--secret KEY=allowed.test:80")
    assert "only over HTTPS" in run('curl -sS -H "x-api-key: $KEY" http://allowed.test/')
    assert not SEEN.requests


def test_the_operators_proxy_is_behind_ours(serve):
    proxy = f"http://{PROXY_LOGIN}@10.9.0.1:3128"
    options = "--allow-net public,listed.test --secret KEY=allowed.test"
    run = serve(options, HTTPS_PROXY=proxy, http_proxy=proxy, NO_PROXY="listed.test")
    assert (
        run('curl -sS -H "x-api-key: $KEY" https://allowed.test/ https://other.test/').split()
        == ["1.2.3"] * 2
    )
    assert SEEN.requests == [("allowed.test", True), ("other.test", False)]
    assert reached(run, "other.test private.test listed.test", "") == ["other.test", "listed.test"]
    assert SEEN.proxied == ["allowed.test:443", "other.test:443", "http://other.test/"]
    assert PROXY_LOGIN not in run("env")
    assert run('curl -so /dev/null -w "%{http_code}" -x "${http_proxy#*@}" http://other.test/') == "407"


@pytest.mark.parametrize(
    "script",
    [
        """node -e 'const s = require("http").createServer((_, r) => r.end("1.2.3")).listen(0, async () => {
            console.log(await (await fetch("http://localhost:" + s.address().port)).text()); process.exit() })'""",
        "echo 1.2.3 >f; python -m http.server 8123 >log 2>&1 & curl -s --retry 20 --retry-connrefused localhost:8123/f",
    ],
)
def test_an_agents_own_server_works_under_none(serve, script):
    assert "1.2.3" in serve("--allow-net none")(script)


@pytest.mark.parametrize(("rules", "is_open"), [("any", True), ("none", False)])
def test_an_agents_server_is_only_on_loopback(serve, rules, is_open):
    def connects(host):
        with socket.socket() as client:
            return client.connect_ex((host, 8124)) == 0

    run = serve(f"--allow-net {rules}")
    program = 'import socket\ns = socket.create_server(("", 8124))\nwhile not s.accept()[0].recv(1): pass'
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, f"python -c '{program}'")
        while not connects("127.0.0.1"):
            assert not running.done(), running.result()
            time.sleep(0.02)
        outcome = connects("11.0.0.1")
        with socket.create_connection(("127.0.0.1", 8124)) as last:
            last.send(b"x")
    assert outcome == is_open
