apiVersion: apps/v1
kind: Deployment
metadata:
  name: stagger-worker
  namespace: stagger
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: stagger-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stagger-worker }
    spec:
      serviceAccountName: stagger-worker
      # The Service `stagger` would add STAGGER_* variables, which are read as flags.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: stagger-worker }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: stagger
          args:
            - worker
            - --kubernetes=stagger-tasks
            - --slots=64
            - --data=/var/lib/stagger/data
            - --nats-ca=/etc/stagger/tls/ca.crt
          env:
            # Only running servers can issue it, so the pods wait until this Secret is created.
            - name: STAGGER_TOKEN
              valueFrom:
                secretKeyRef: { name: stagger-worker, key: token }
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: nats, key: NATS_WORKER_PASSWORD }
            - { name: STAGGER_NATS, value: "nats://worker:$(NATS_PASSWORD)@nats.stagger.svc:4222" }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/stagger }
            - { name: authority, mountPath: /etc/stagger/tls, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # Task logs outlive the pod in the servers' archive.
        - name: data
          emptyDir: {}
        - name: authority
          secret:
            secretName: nats-tls
            items: [{ key: ca.crt, path: ca.crt }]
        - name: tmp
          emptyDir: {}
