# Source this file. It exports what a gRPC client needs, from kubectl's current context.
coracle_setting() { kubectl config view --minify --flatten -o "jsonpath={$1}"; }
CORACLE_ADDRESS=$(coracle_setting '.clusters[0].cluster.server' | sed 's|^https://||')
CORACLE_CA=$(coracle_setting '.clusters[0].cluster.certificate-authority-data' | base64 -d)
CORACLE_TOKEN=$(coracle_setting '.users[0].user.token')
export CORACLE_ADDRESS CORACLE_CA CORACLE_TOKEN
unset -f coracle_setting
