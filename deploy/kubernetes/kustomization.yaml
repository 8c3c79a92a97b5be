# No `namespace` here: it would move the Role out of stagger-tasks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - ../nats
  - nats.yaml
  - servers.yaml
  - workers.yaml
images:
  # Build deploy/docker/Dockerfile, push it, and name it here.
  - name: stagger
    newName: stagger
    newTag: local
