def page_count(items: int, per_page: int) -> int:
    return items // per_page
