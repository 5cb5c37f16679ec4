"""The ASGI application, configured from the environment: `uvicorn app.main:app`."""

from app.server.entry_point import EnvironmentApp

app = EnvironmentApp()
