# Servers must find each other before any of them can be ready.
apiVersion: v1
kind: Service
metadata:
  name: stagger-peers
  namespace: stagger
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: stagger-server }
  ports:
    - { name: https, port: 7400 }
---
apiVersion: v1
kind: Service
metadata:
  name: stagger
  namespace: stagger
spec:
  selector: { app.kubernetes.io/name: stagger-server }
  ports:
    - { name: https, port: 7400 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stagger-server
  namespace: stagger
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: stagger-server }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stagger-server
  namespace: stagger
spec:
  # Scaling does not change Raft's members: see `stagger cluster`.
  replicas: 3
  # A pod's ordinal is its server's id, and ids begin at 1.
  ordinals: { start: 1 }
  # The cluster forms only once all three are reachable.
  podManagementPolicy: Parallel
  serviceName: stagger-peers
  selector:
    matchLabels: { app.kubernetes.io/name: stagger-server }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stagger-server }
    spec:
      automountServiceAccountToken: false
      # The Service `stagger` would add STAGGER_* variables, which are read as flags.
      enableServiceLinks: false
      # Two servers on one node would lose the majority with it.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: stagger-server }
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: stagger-server }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: stagger
          args:
            - server
            - --listen=0.0.0.0:7400
            - --peers=1=stagger-server-1.stagger-peers.stagger.svc:7400
            - --peers=2=stagger-server-2.stagger-peers.stagger.svc:7400
            - --peers=3=stagger-server-3.stagger-peers.stagger.svc:7400
            - --data=/var/lib/stagger/data
            - --tls-cert=/etc/stagger/tls/tls.crt
            - --tls-key=/etc/stagger/tls/tls.key
            - --nats-ca=/etc/stagger/tls/ca.crt
          # STAGGER_ARCHIVE and the object store's credentials.
          envFrom:
            - secretRef: { name: stagger-archive }
          env:
            - name: STAGGER_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            - name: STAGGER_TOKEN
              valueFrom:
                secretKeyRef: { name: stagger-server, key: token }
            - name: STAGGER_METRICS_TOKEN
              valueFrom:
                secretKeyRef: { name: stagger-server, key: metrics-token }
            # Exists only during a rotation.
            - name: STAGGER_PREVIOUS_TOKEN
              valueFrom:
                secretKeyRef: { name: stagger-server, key: previous-token, optional: true }
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: nats, key: NATS_SERVER_PASSWORD }
            - { name: STAGGER_NATS, value: "nats://server:$(NATS_PASSWORD)@nats.stagger.svc:4222" }
            # As variables, so that they also serve commands under `kubectl exec`.
            - { name: STAGGER_TLS_CA, value: /etc/stagger/tls/ca.crt }
            - { name: STAGGER_URL, value: "https://localhost:7400" }
          ports:
            - { name: https, containerPort: 7400 }
          # A large state takes a while to load.
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 2
          # No memory limit: Kubernetes would otherwise kill the server along with a large query.
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/stagger }
            - { name: tls, mountPath: /etc/stagger/tls, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tls
          secret: { secretName: stagger-tls }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        # Twice the default --history-size.
        resources:
          requests: { storage: 20Gi }
