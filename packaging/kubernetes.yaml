# An example for Kubernetes. docs/install.md says what it needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kvhost
data:
  kvhost.yaml: |
    model:
      path: /models/model.gguf
    connector:
      name: offloading
      options:
        memory: 1GiB
        disk: {path: /var/cache/kvhost, size: 16GiB}
    server:
      listen: 0.0.0.0:8000
      # Files, since a reload reads those again and cannot read new variables.
      api_key: ${file:/etc/kvhost-keys/api-key}
      admin_key: ${file:/etc/kvhost-keys/admin-key}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kvhost
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: kvhost}
  template:
    metadata:
      labels: {app: kvhost}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # The Service's variables, such as KVHOST_PORT, would look like settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # More than the preStop pause, server.drain_timeout and twice connector.stop_timeout.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kvhost
          image: kvhost
          imagePullPolicy: IfNotPresent
          args: [serve, --config=/etc/kvhost/kvhost.yaml, --log-format=json]
          ports:
            - {name: http, containerPort: 8000}
          # The port is closed while the model loads. A store that is down fails no probe.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending new connections.
            preStop:
              exec: {command: [sleep, "5"]}
          # The model, its pools, the memory tier and the transfer window all count.
          resources:
            # The disk tier counts as ephemeral storage, and a pod that did not ask for it is evicted first.
            requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi}
            # Without a limit, llama.cpp starts a thread for each of the node's cores.
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole directories: a file that is mounted by subPath never changes.
          volumeMounts:
            - {name: config, mountPath: /etc/kvhost, readOnly: true}
            - {name: keys, mountPath: /etc/kvhost-keys, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /var/cache/kvhost}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: kvhost}}
        - {name: keys, secret: {secretName: kvhost}}
        - {name: models, persistentVolumeClaim: {claimName: kvhost-models, readOnly: true}}
        # Above disk.size, since a pod that passes this limit is evicted.
        - {name: cache, emptyDir: {sizeLimit: 20Gi}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: kvhost
spec:
  selector: {app: kvhost}
  ports:
    - {name: http, port: 8000, targetPort: http}
