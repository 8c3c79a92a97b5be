apiVersion: v1
kind: Service
metadata:
  name: nats
  namespace: stagger
spec:
  selector: { app.kubernetes.io/name: nats }
  ports:
    - { name: nats, port: 4222 }
---
# One node: while it is down, launches wait, and are caught up afterwards.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
  namespace: stagger
spec:
  replicas: 1
  serviceName: nats
  selector:
    matchLabels: { app.kubernetes.io/name: nats }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nats }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nats
          image: nats:2.15-alpine
          command: [sh, /etc/nats/config/start]
          args:
            - --addr=0.0.0.0
            - --store_dir=/data
            - --tls
            - --tlscert=/etc/nats/tls/tls.crt
            - --tlskey=/etc/nats/tls/tls.key
          envFrom:
            - secretRef: { name: nats }
          ports:
            - { name: nats, containerPort: 4222 }
          # At the start only, since NATS logs each probe as a failed handshake.
          startupProbe:
            tcpSocket: { port: nats }
            periodSeconds: 2
            failureThreshold: 150
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/nats/config, readOnly: true }
            - { name: tls, mountPath: /etc/nats/tls, readOnly: true }
      volumes:
        - name: config
          configMap: { name: nats }
        - name: tls
          secret: { secretName: nats-tls }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        # The stream holds up to 1 GiB.
        resources:
          requests: { storage: 4Gi }
