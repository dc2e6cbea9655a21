"""Concatenation with a learned tag for each corpus. The saved model keeps the in-domain tag."""

from ndam_lightning.adaptation.method import AdaptationMethod


class DomainTags(AdaptationMethod):
    uses_domain_tags = True
