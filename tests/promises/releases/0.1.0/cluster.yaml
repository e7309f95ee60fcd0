version: 1
name: laptop
scheduler: local
