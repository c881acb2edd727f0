# For `survbind compare`: both endpoints of tcga.yaml.
compare:
  endpoints:
    OS: {time: os_time, event: os_event}
    PFI: {time: pfi_time, event: pfi_event}
