apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: forwarder
resources:
  - resources.yaml
# Its name holds a hash of the file, so a changed config rolls out.
configMapGenerator:
  - name: forwarder
    files: [forwarder.yaml]
images:
  - name: forwarder
    # Set this to where you pushed the image that the Dockerfile builds.
    newName: localhost/forwarder
