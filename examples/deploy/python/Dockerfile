ARG SERVER_IMAGE=a2ad
ARG BASE_IMAGE=python:3.13-slim

FROM ${SERVER_IMAGE} AS server

FROM ${BASE_IMAGE}
COPY --from=server /usr/local/bin/a2ad /usr/local/bin/a2ad
WORKDIR /app
COPY agent.py .
USER 10001:10001
# Otherwise Python holds its output back until it exits, and nothing streams.
ENV PYTHONUNBUFFERED=1
ENV A2AD_LISTEN=0.0.0.0:50051 A2AD_NAME=sort A2AD_COMMAND='["python3", "agent.py"]'
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["a2ad", "health"]
ENTRYPOINT ["a2ad"]
CMD ["serve"]
