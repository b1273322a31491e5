# NOT TESTED on a cluster.
#
# Runs a signed manifest once, and pushes the run to object storage even if it fails. It needs:
# - the image of deploy/Containerfile, and nodes whose kernel has Landlock, which then jails the VMM;
# - a ConfigMap `alibi-task`, with alibi.toml, alibi.toml.sig and the signer's key as signer.pub;
# - a Secret `alibi`, with the AWS_* variables and the source variables of the manifest's credentials;
# - a Secret `alibi-key`, with an SSH key as `key`. Otherwise each pod would seal with a new key.
# The VM is emulated unless a device plugin gives the pod /dev/kvm.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: alibi-
spec:
  # An agent's run is not idempotent, so the Job is not retried. The script below retries only the push.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: alibi
          image: alibi
          command:
            - sh
            - -c
            - |
              set -e
              # Copy the files: a ConfigMap's files are symbolic links, and ssh-keygen rejects a group-readable key.
              install --mode 600 /key/key key
              mkdir task && cp --dereference /task/* task && cd task
              alibi trust signer.pub
              alibi run --key ../key || true
              for wait in 5 30 120; do alibi push "$FLEET" --all --with all && pushed=yes && break; sleep $wait; done
              test "${pushed:-}"
              alibi diff last
          env:
            - name: FLEET
              value: s3://evidence/alibi
          envFrom:
            - secretRef:
                name: alibi
          resources:
            requests:
              cpu: "2"
              memory: 3Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: task, mountPath: /task }
            - { name: key, mountPath: /key }
      volumes:
        - name: task
          configMap:
            name: alibi-task
        - name: key
          secret:
            secretName: alibi-key
