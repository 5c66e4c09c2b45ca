"""Which files usually hold credentials, judged by their paths."""

import re
from fnmatch import translate

IF_CREDENTIAL_FILE = "${{ input.path is credential_file }}"
"""The `approval` of the built-in tools that read files."""

# Everything beneath these counts.
_FOLDERS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".config/gcloud", ".config/gh"),
    *(".envs", ".secrets", ".password-store"),
)
_FILES = (
    *(".docker/config.json", ".m2/settings.xml", ".cargo/credentials.toml", ".gem/credentials"),
    ".config/git/credentials",
)
_NAMES = (
    *(".env[._-]*", "*.env", "*.env.local", ".envrc", ".flaskenv", ".dev.vars"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_dsa", "*_ecdsa", "*_ed25519"),
    *("deploy[_-]key", "private[_-]key", "ssh_host_*_key"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("[._]netrc", ".npmrc", ".pypirc", ".pgpass", "pgpass.conf", ".my.cnf", ".git-credentials"),
    *(".htpasswd", ".s3cfg", ".boto", ".dockercfg", ".vault-token", ".terraformrc", "kubeconfig"),
    *("credentials", "*credentials.json", "client_secret*.json", "service[_-]account*.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.tfvars", "*.tfstate"),
)
_NAME = re.compile("|".join(map(translate, _NAMES)))
_PUBLIC = re.compile(r"(^|[._-])(example|sample|template|dist)(\.env)?$|\.pub$")
_BACKUP = re.compile(r"(~|\.(bak|backup|old|orig|save|swp))$")


def is_credential_file(path: str) -> bool:
    """Return whether a path, in any letter case, names such a file or a folder of them."""
    path = "/" + path.casefold().replace("\\", "/").rstrip("/")
    if path.endswith(tuple(f"/{file}" for file in _FILES)):
        return True
    if any(f"/{folder}/" in f"{path}/" for folder in _FOLDERS):
        return True
    name = _BACKUP.sub("", path.rpartition("/")[2])
    return bool(_NAME.match(name)) and not _PUBLIC.search(name)
