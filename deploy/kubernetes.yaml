# Two replicas on an existing PostgreSQL. They need the Secret `knn` and your image: see docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: knn
spec:
  replicas: 2
  selector:
    matchLabels: { app: knn }
  template:
    metadata:
      labels: { app: knn }
    spec:
      enableServiceLinks: false # or the Service below would set KNN_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # the pause below, then up to 25 s of draining
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: knn
          image: registry.example.com/knn-service:0.2.0
          args: [serve]
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: KNN_API_KEY
              valueFrom:
                secretKeyRef: { name: knn, key: api-key }
            - name: KNN_READ_KEY
              valueFrom:
                secretKeyRef: { name: knn, key: read-key, optional: true }
            - name: KNN_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: knn, key: database-url }
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 150 # a CPU unlike the builder's compiles the kernels first
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # requests arrive until every node has dropped the pod
          resources:
            requests: { cpu: "2", memory: 2Gi, ephemeral-storage: 4Gi }
            limits: { memory: 8Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /models } # uploads in progress, indexes and kernels
      volumes:
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: knn
spec:
  selector: { app: knn }
  ports:
    - { name: http, port: 80, targetPort: http }
