import pytest

PRODUCTS = """ref,title,ean,stock,price
BOWL,Glazed bowl,2000000000015,7,14.00
THÉ,Thé vert,0000000000017,7,6.90
007,Apron,,7,22.50
42,Tray,,7,1234.50
"""


@pytest.fixture
def stocked():
    def stock(site):
        site.shop("import", "products", site.file("catalog.csv", PRODUCTS))
        return site

    return stock


@pytest.fixture
def catalog(site, stocked):
    return stocked(site)
