"""Certificates in the shapes that operators make them. Each shape gives the served chain and the caBundle."""

from faults import sh

EC, P521 = (["ec", "-pkeyopt", f"ec_paramgen_curve:{curve}"] for curve in ("P-256", "P-521"))
RSA = ["rsa:2048"]
CA = ["basicConstraints=critical,CA:TRUE"]
LEAF = ["basicConstraints=critical,CA:FALSE"]
# As Go writes a leaf whose issuer has its own name.
BARE_LEAF = [*LEAF, "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"]


class Mint:
    def __init__(self, folder, host):
        self.folder, self.host = folder, host

    def ca(self, name, extensions=CA, key=EC, subject=None, signer=None, more=()):
        crt, private = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        options = [word for extension in extensions for word in ("-addext", extension)]
        if signer:
            options += ["-CA", self.folder / f"{signer}.crt", "-CAkey", self.folder / f"{signer}.key"]
        request = ["req", "-x509", "-config", "/dev/null", "-nodes", "-subj", subject or f"/CN={name}"]
        sh("openssl", *request, "-newkey", *key, *options, *more, "-keyout", private, "-out", crt)
        return crt.read_text()

    def leaf(self, extensions=LEAF, dns=None, **options):
        """Its key is left in leaf.key."""
        return self.ca("leaf", [*extensions, f"subjectAltName=critical,DNS:{dns or self.host}"], **options)


def rsa_wildcard(mint):
    bundle = mint.ca("root", key=RSA)
    return mint.leaf(dns="*." + mint.host.partition(".")[2], key=RSA, signer="root"), bundle


def p521_intermediate_and_two_cas(mint):
    bundle = mint.ca("unrelated") + mint.ca("root", key=P521)
    middle = mint.ca("middle", key=P521, signer="root")
    return mint.leaf(key=P521, signer="middle") + middle, bundle


def only_the_intermediate_is_trusted(mint):
    mint.ca("root")
    middle = mint.ca("middle", signer="root")
    return mint.leaf(signer="middle"), middle


def self_signed_ca(mint):
    return (mint.leaf(CA),) * 2


def self_signed_without_a_subject(mint):
    """cert-manager's, from a selfSigned Issuer and a Certificate with only dnsNames."""
    return (mint.leaf([*BARE_LEAF, "keyUsage=critical,digitalSignature,keyEncipherment"], key=RSA, subject="/"),) * 2


def one_subject_for_ca_and_leaf(mint):
    """Knative's, and so Tekton's."""
    subject = f"/O=example/CN={mint.host}"
    bundle = mint.ca("unrelated") + mint.ca("another") + mint.ca("root", subject=subject)
    return mint.leaf(BARE_LEAF, subject=subject, signer="root"), bundle


def small_ca_key(mint):
    bundle = mint.ca("root", key=["rsa:1024"])
    return mint.leaf(signer="root"), bundle


def leaf_with_an_odd_key_usage(mint):
    bundle = mint.ca("root")
    return mint.leaf([*LEAF, "keyUsage=critical,dataEncipherment"], signer="root"), bundle


def two_cas_of_one_name(mint):
    bundle = mint.ca("old", subject="/CN=root") + mint.ca("root")
    return mint.leaf(signer="root"), bundle


def name_only_in_the_cn(mint):
    bundle = mint.ca("root")
    return mint.ca("leaf", LEAF, subject=f"/CN={mint.host}", signer="root"), bundle


def intermediate_not_served(mint):
    bundle = mint.ca("root")
    mint.ca("middle", signer="root")
    return mint.leaf(signer="middle"), bundle


def signer_is_no_ca(mint):
    bundle = mint.ca("root", LEAF)
    return mint.leaf(signer="root"), bundle


def leaf_for_clients_only(mint):
    bundle = mint.ca("root")
    return mint.leaf([*LEAF, "extendedKeyUsage=clientAuth"], signer="root"), bundle


def self_signed_and_reissued(mint):
    bundle = mint.leaf(BARE_LEAF)
    return mint.leaf(BARE_LEAF), bundle


def self_signed_ca_and_reissued(mint):
    bundle = mint.leaf(CA)
    return mint.leaf(CA), bundle


def self_signed_under_another_ca(mint):
    return mint.leaf(BARE_LEAF, subject="/CN=placeholder"), mint.ca("root")


def ca_with_a_negative_serial(mint):
    bundle = mint.ca("root", more=["-set_serial", "-4660"])
    return mint.leaf(signer="root"), bundle


def unrelated_ca_with_a_negative_serial(mint):
    bundle = mint.ca("old", more=["-set_serial", "-4660"]) + mint.ca("root")
    return mint.leaf(signer="root"), bundle


def ca_with_an_unknown_critical_extension(mint):
    bundle = mint.ca("root", [*CA, "1.3.6.1.4.1.32473.1=critical,ASN1:NULL"])
    return mint.leaf(signer="root"), bundle


TRUSTED = [
    unrelated_ca_with_a_negative_serial,
    rsa_wildcard,
    p521_intermediate_and_two_cas,
    only_the_intermediate_is_trusted,
    self_signed_ca,
    self_signed_without_a_subject,
    two_cas_of_one_name,
]
TRUSTED_BY_GO_ALONE = [one_subject_for_ca_and_leaf, small_ca_key, leaf_with_an_odd_key_usage]
REFUSED = [
    ca_with_a_negative_serial,
    ca_with_an_unknown_critical_extension,
    name_only_in_the_cn,
    intermediate_not_served,
    signer_is_no_ca,
    leaf_for_clients_only,
    self_signed_and_reissued,
    self_signed_ca_and_reissued,
    self_signed_under_another_ca,
]
