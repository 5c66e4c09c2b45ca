"""The inspector: a page for watching, approving and debugging runs, and the routes it needs."""

from fastapi import APIRouter

pages = APIRouter(include_in_schema=False)
router = APIRouter()
