"""Agents that keep their conversations themselves, in the folder $STORES."""

import os
import sqlite3

FOLDER = os.environ["STORES"]


def __getattr__(name):
    if name == "graph":
        from langgraph.checkpoint.sqlite import SqliteSaver
        from with_langgraph import builder

        return builder.compile(SqliteSaver(sqlite3.connect(f"{FOLDER}/graph.db", check_same_thread=False)))
    if name == "runner":
        from google.adk.runners import Runner
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from with_adk import agent

        return Runner(
            app_name="own", agent=agent, session_service=SqliteSessionService(f"{FOLDER}/runner.db")
        )
    raise AttributeError(name)
