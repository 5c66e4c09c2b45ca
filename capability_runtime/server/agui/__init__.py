"""AG-UI: any public capability, in the protocol that agent front ends speak."""

from fastapi import APIRouter

router = APIRouter()
