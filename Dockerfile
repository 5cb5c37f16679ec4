# Any image whose `python` is 3.14 or later, with venv, on glibc. The default follows .python-version.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
# Comma-separated, as in postgres,ray. Empty for none.
ARG EXTRAS=postgres
WORKDIR /source
COPY . .
RUN python -m venv /opt/knn \
 && /opt/knn/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}" \
 && /opt/knn/bin/pip uninstall --yes pip setuptools \
 && install -m 755 deploy/entrypoint.sh /opt/knn/bin/entrypoint \
 && NUMBA_CACHE_DIR=/opt/knn/kernels /opt/knn/bin/python -I -c "from app.model import warm_up; warm_up()" \
 && date +%s%N > /opt/knn/build-id \
 && chmod -R a+rX /opt/knn

FROM ${BASE}
COPY --from=build /opt/knn /opt/knn
# Open like /tmp, so that any uid can start on a new volume. The database and indexes are private to that uid.
RUN install -d -m 1777 /models
ENV PATH=/opt/knn/bin:$PATH PYTHONSAFEPATH=1 KNN_HOST=0.0.0.0 KNN_PORT=8000 KNN_DATA_DIR=/models
# Where /tmp is read-only, Python puts temporary files, such as uploads, in the working directory.
WORKDIR /models
VOLUME /models
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=3m CMD ["python", "-c", \
  "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['KNN_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["entrypoint"]
CMD ["serve", "--example"]
