# Kustomize reads no file outside its directory, so deploy/kubernetes includes this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stagger
configMapGenerator:
  - name: nats
    files: [nats.conf, start]
