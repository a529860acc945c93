name: digits
count: 2
command: python train.py
federate: {rounds: 2}
sync: [train.py]
