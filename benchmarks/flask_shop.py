"""A host with Flask-SQLAlchemy, and a job that updates one row."""

import os

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

import shop
from benchmarks.jobs import nothing

ITEMS = 1000
db = SQLAlchemy()


class Item(db.Model):
    id = db.Column(db.Integer, primary_key=True, autoincrement=False)
    stock = db.Column(db.Integer)


class Line(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    order = db.Column(db.Integer)


def restock(number):
    db.session.get(Item, number % ITEMS).stock += 1
    db.session.commit()


@shop.actor
def update_a_row(number: int) -> None:
    restock(number)
    nothing(number)


def make_app(url):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = url.replace("postgresql:", "postgresql+psycopg:")
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"pool_size": 8}
    db.init_app(app)
    with app.app_context():
        db.create_all()
        db.session.add_all(Item(id=number, stock=0) for number in range(ITEMS))
        db.session.commit()
    return app


def create_app():
    shop.Shop(app := make_app(os.environ["DATABASE_URL"]), engine=db)
    return app
