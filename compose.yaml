# PostgreSQL, two replicas and a proxy on http://127.0.0.1:8000. See docs/deployment.md.
name: knn

x-replica: &replica
  build: .
  command: [serve]
  environment:
    KNN_DATABASE_URL: postgresql://knn@database/knn
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env} # apart from the URL, so that it may hold any character
    KNN_API_KEY: ${KNN_API_KEY:?set it in .env}
    KNN_READ_KEY: ${KNN_READ_KEY:-}
  depends_on:
    database: { condition: service_healthy }
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  restart: unless-stopped

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: knn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, which stays closed until the first-run set-up is over.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=knn]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1: *replica
  replica-2: *replica

  proxy:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:${KNN_PORT:-8000}:8080"]
    volumes: [./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro]
    depends_on:
      # nginx looks their addresses up once, so it restarts when they are recreated.
      replica-1: { condition: service_healthy, restart: true }
      replica-2: { condition: service_healthy, restart: true }
    restart: unless-stopped

volumes:
  database:
