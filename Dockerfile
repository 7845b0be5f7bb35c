FROM python:3.11-slim

RUN useradd --create-home --uid 10001 swanpath \
    && install --directory --owner swanpath /data

COPY pyproject.toml constraints.txt README.md /src/
COPY app /src/app
COPY worker /src/worker
COPY migrations /src/migrations
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src

USER swanpath
WORKDIR /home/swanpath
ENV SWANPATH_HOME=/data PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 8000

# A worker is the same image with the command `worker`.
ENTRYPOINT ["swanpath"]
CMD ["serve", "--host", "0.0.0.0"]
