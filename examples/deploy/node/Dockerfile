ARG SERVER_IMAGE=a2ad
ARG BASE_IMAGE=node:22-slim

FROM ${SERVER_IMAGE} AS server

FROM ${BASE_IMAGE}
COPY --from=server /usr/local/bin/a2ad /usr/local/bin/a2ad
# The slim image has no CA roots, which webhooks need.
COPY --from=server /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
WORKDIR /app
COPY agent.mjs .
USER 10001:10001
ENV A2AD_LISTEN=0.0.0.0:50051 A2AD_NAME=sort A2AD_COMMAND='["node", "agent.mjs"]'
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["a2ad", "health"]
ENTRYPOINT ["a2ad"]
CMD ["serve"]
