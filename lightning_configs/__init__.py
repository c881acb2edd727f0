"""The shipped configs, installed as `survbind.configs`."""
