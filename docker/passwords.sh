#!/bin/sh
# Makes PostgreSQL's passwords at the first `docker compose up`, so that none is committed.
# Usage: passwords.sh HOME INIT. Each service gets its password in its own folder under HOME, and
# PostgreSQL gets the script that creates their roles and databases in INIT.
set -eu
home=$1
init=$2
[ ! -f "$init/services.sql" ] || exit 0

password() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

password > "$init/superuser"
for service in provider developer verifier; do
    secret=$(password)
    (umask 077 && echo "*:*:$service:$service:$secret" > "$home/$service/pgpass")
    echo "CREATE ROLE $service LOGIN PASSWORD '$secret';"
    echo "CREATE DATABASE $service OWNER $service;"
    echo "REVOKE CONNECT ON DATABASE $service FROM PUBLIC;"
done > "$init/services.partial"
mv "$init/services.partial" "$init/services.sql"
