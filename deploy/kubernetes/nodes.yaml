# Nodes for one pool. They need Kubernetes 1.33 or later, a namespace whose Pod Security level allows
# unconfined profiles, an image made from deploy/container, and a secret with NATS_URL, NATS_USER,
# NATS_PASSWORD and the model keys:
#
#     kubectl create secret generic proctor-node --from-env-file=node.env
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: proctor-node
spec:
  serviceName: proctor-node
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: proctor-node}
  template:
    metadata:
      labels: {app: proctor-node}
    spec:
      # An unmasked /proc is allowed only in a pod with its own user namespace.
      hostUsers: false
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Its workers may finish.
      terminationGracePeriodSeconds: 2100
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: node
          image: proctor
          args: [node, --nats, $(NATS_URL), --pool, default, --jobs, "4"]
          env:
            # The volume's top belongs to root, and Proctor's directory must be its own.
            - {name: PROCTOR_HOME, value: /state/proctor}
          envFrom:
            - secretRef: {name: proctor-node}
          resources:
            requests: {cpu: "4", memory: 16Gi}
          # The sandbox makes a user namespace, and mounts a new /proc in it.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /state}
  # It keeps snapshots warm, and holds work that no supervisor has taken.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
