# A ddplaunch job of four pods, on plain Kubernetes. See docs/guides/kubernetes.md.
# Set the image, its command and the GPUs. To resize it, change completions, parallelism and PET_NNODES together.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  # A pod is ready only once its workers run, and for that the others must find it first.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: train
  ports:
    - name: rendezvous
      port: 29500
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # Counts pods. If pod 0 is evicted, all others end with 143 and are replaced too.
  backoffLimit: 12
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # 137 is what a pod gets when memory runs out, since the kernel then kills ddplaunch with the workers.
      # Any other failure has already used ddplaunch's own restarts.
      - action: FailJob
        onExitCodes:
          operator: NotIn
          values: [137, 143]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: train
    spec:
      subdomain: train
      restartPolicy: Never
      # Longer than PET_SHUTDOWN_TIMEOUT, so that ddplaunch still reports after a worker that would not stop.
      terminationGracePeriodSeconds: 120
      containers:
        - name: node
          image: registry.example/train:latest
          command: [ddplaunch, train.py]
          env:
            - name: PET_NNODES
              value: "4"
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # The Job's name and index 0, then the Service's name.
            - name: PET_MASTER_ADDR
              value: train-0.train
            - name: PET_MASTER_PORT
              value: "29500"
            - name: PET_NPROC_PER_NODE
              value: gpu
            - name: PET_MAX_RESTARTS
              value: "3"
            - name: PET_SHUTDOWN_TIMEOUT
              value: "100"
            - name: PET_HTTP_PORT
              value: "9400"
            - name: PET_TERMINATION_LOG
              value: /dev/termination-log
            - name: DDP_SECRET
              valueFrom:
                secretKeyRef:
                  name: ddplaunch
                  key: secret
          ports:
            - name: http
              containerPort: 9400
          # The port opens once the NVIDIA driver has listed the GPUs, for which ddplaunch waits up to 120 s.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              nvidia.com/gpu: "8"
          volumeMounts:
            - name: shm
              mountPath: /dev/shm
      volumes:
        # The default 64 MiB is too little for NCCL and for data loaders.
        - name: shm
          emptyDir:
            medium: Memory
