"""The tools, each with the command that an operator would serve."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tool:
    name: str
    # The folder under projects/ that the server starts in.
    project: str
    command: str
    # Text in stdout or in a file's name, so that two runs that both went wrong do not pass for equal.
    shows: str
    stdin: str = "go\n"
    exit_code: int = 0
    options: str = ""
    # What differs between two runs in a shell, apart from durations.
    varies: str = ""


COPY = "--copy-work-dir"
# Maven notes the full paths of sources, so it compiles them again in a copy.
MAVEN_PROGRESS = r"\[INFO\] (Finished at|Recompiling|Compiling|Nothing to compile).*\n"
FRUIT = "fruit,count\nfig,1\npear,2\nfig,3\n"
CHROMIUM = Tool(
    "chromium",
    "documents",
    "sh -c 'chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    ' --disable-component-update --disable-sync --user-data-dir="$(mktemp -d)" --no-pdf-header-footer'
    " --print-to-pdf={a2a.output}/report.pdf report.html'",
    "report.pdf",
)
MAKE = Tool("make", "c", "make test", "144\n")
LIBREOFFICE = Tool(
    "libreoffice",
    "documents",
    "soffice --headless --convert-to pdf --outdir {a2a.output} report.html",
    "report.pdf",
)

TOOLS = [
    Tool("pyenv", "python", "python3 -c 'import sys; print(sys.prefix)'", ".pyenv/versions"),
    Tool("multiprocessing", "python", "python3 squares.py", "[0, 1, 4, 9, 16]"),
    Tool("pytest", "python", "~/venv/bin/pytest -q", "2 passed"),
    Tool("pytest-xdist", "python", "~/venv/bin/pytest -q -n 2", "2 passed"),
    Tool("pytest-failing", "python", "~/venv/bin/pytest -q wrong_squares.py", "1 failed", exit_code=1),
    Tool("matplotlib", "python", "~/venv/bin/python plot.py {a2a.output}/plot.png", "plot.png"),
    Tool("pandas", "python", "~/venv/bin/python totals.py", "fig,4", stdin=FRUIT),
    Tool("mypy", "python", "~/venv/bin/mypy squares.py", "no issues"),
    Tool("ruff", "python", "~/venv/bin/ruff check --select F squares.py", "All checks passed"),
    Tool("uv-script", "uv", "uv run --no-project greet.py", "hello from uv"),
    Tool("uv-project", "uv", "uv run greet.py", "hello from uv", options=COPY),
    Tool("go-test", "go", "go test -count=1 -v", "--- PASS"),
    Tool("cargo-test", "rust", "cargo test --offline", "1 passed", options=COPY),
    Tool("rustfmt", "rust", "rustfmt", "fn main() {}", stdin="fn  main( ){ }\n"),
    Tool("npm-test", "node", "npm test", "pass 1"),
    Tool("maven", "java", "mvn -B -o test", "Tests run: 1, Failures: 0", options=COPY, varies=MAVEN_PROGRESS),
    Tool("java", "java", "java src/main/java/Squares.java", "144"),
    replace(MAKE, options=COPY),
    Tool(
        "cmake",
        "c",
        "sh -c 'cmake --fresh -B out >&2 && cmake --build out && out/square'",
        "144",
        options=COPY,
    ),
    Tool("gcc", "c", "gcc -o {a2a.output}/square square.c", "square"),
    Tool(
        "git",
        "c",
        "sh -c 'git status --short && git diff && git log --format=%an && git config user.name'",
        "Ada",
    ),
    Tool(
        "git-commit",
        "c",
        "sh -c 'git commit -qam Edit && git log -1 --stat --format=%an'",
        "Ada",
        options=COPY,
    ),
    Tool("sqlite", "documents", "sqlite3 {a2a.output}/a.db", "a.db", stdin="create table fruit (name);\n"),
    Tool("jq", "documents", "jq add", "6", stdin="[1, 2, 3]\n"),
    Tool("pandoc", "documents", "pandoc report.html -o {a2a.output}/report.docx", "report.docx"),
    Tool(
        "ffmpeg",
        "documents",
        "ffmpeg -f lavfi -i testsrc=duration=1:size=64x64 {a2a.output}/clip.mp4",
        "clip.mp4",
    ),
    replace(CHROMIUM, command=CHROMIUM.command.replace("--headless", "--headless --no-sandbox")),
]
